version: v2
lint:
  use: [STANDARD]
  # Its names are gRPC's.
  ignore: [grpc]
  except:
    # People type these values in job files and grpcurl: `cross_entropy`, `RUNNING`.
    - ENUM_VALUE_PREFIX
    # Calls on a job return the job itself, as in Google's resource-oriented APIs.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
