"""Pictures of one trained agent: its values, and an episode."""
