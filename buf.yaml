version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  ignore_only:
    # TensorFlow's text files spell out its enums' names, and only opmesh's own processes see the enum in worker.proto.
    ENUM_VALUE_PREFIX: &enums
      - protos/opmesh/v1/saved_model.proto
      - protos/opmesh/v1/tensor.proto
      - protos/opmesh/v1/worker.proto
    ENUM_ZERO_VALUE_SUFFIX: *enums
    # A run has the same messages whether or not it is chunked, and a stream whichever way it travels.
    RPC_REQUEST_RESPONSE_UNIQUE: &services
      - protos/opmesh/v1/coordinator.proto
      - protos/opmesh/v1/worker.proto
    RPC_RESPONSE_STANDARD_NAME: *services
    RPC_REQUEST_STANDARD_NAME:
      - protos/opmesh/v1/coordinator.proto
