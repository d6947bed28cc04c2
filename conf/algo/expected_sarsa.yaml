# Expected Sarsa
name: expected_sarsa
target: expected
