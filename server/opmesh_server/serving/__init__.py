"""What the coordinator and the workers share as gRPC services."""
