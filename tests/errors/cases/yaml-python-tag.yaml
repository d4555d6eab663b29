constants:
  c: !!python/object/apply:os.getpid []
