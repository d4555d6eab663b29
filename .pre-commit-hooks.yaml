- id: graphdsl-check
  name: graphdsl check
  description: Report the mistakes in graphdsl specs.
  entry: graphdsl check
  language: python
  # YAML files are of many kinds, so only those in a folder called specs are taken by default.
  files: (^|/)specs/.*\.(ya?ml|json)$
  exclude: \.schema\.json$
  # One process, since each would load TensorFlow.
  require_serial: true

- id: graphdsl-check-system
  name: graphdsl check
  description: The same, with the graphdsl that is on PATH.
  entry: graphdsl check
  language: system
  files: (^|/)specs/.*\.(ya?ml|json)$
  exclude: \.schema\.json$
  require_serial: true
