# Every feature but the state's own
name: inverted
