graphdsl: 2
things: {}
