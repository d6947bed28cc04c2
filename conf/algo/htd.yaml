# Hybrid TD: TD on-policy, corrected off-policy
name: htd
rule: htd
