# TD for average reward, on continuing tasks
name: differential_td
differential: true
