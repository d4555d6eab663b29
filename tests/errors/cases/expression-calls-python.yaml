constants:
  c: $(__import__('os').getpid())
