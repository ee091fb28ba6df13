"""Generated gRPC stubs. Edit protos/gpuloom/v1 and run tools/generate_stubs.py."""
