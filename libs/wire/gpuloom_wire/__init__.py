"""Programs and arrays to and from protobuf. Internal to gpuloom."""
