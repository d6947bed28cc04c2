# Expected Sarsa for average reward
name: differential_expected_sarsa
target: expected
differential: true
