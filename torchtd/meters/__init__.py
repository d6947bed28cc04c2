"""What is measured at each evaluation point."""
