# The rules of scripts/check_protos.
version: v2
breaking:
  # FILE guards names as well as the wire format, because users import the generated `hami_sdk.proto`.
  use: [FILE]
