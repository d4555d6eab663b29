inputs: {line: "string[batch]"}
outputs:
  plain: {op: StaticRegexReplace, input: line, pattern: "(a|b", rewrite: c}
