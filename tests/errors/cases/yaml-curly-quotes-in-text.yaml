constants:
  greeting: {value: “hello”}
