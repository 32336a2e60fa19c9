- id: hlo-check
  name: xlatools hlo check
  description: Check every shape and dimension number in HLO and StableHLO modules.
  entry: xlatools hlo check --quiet
  language: python
  files: '(\.hlo|\.stablehlo(\.mlir)?|\.hlo\.txt|_optimizations\.txt)$'
  require_serial: true
