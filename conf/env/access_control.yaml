# A queue for ten servers: a continuing task
name: access_control
