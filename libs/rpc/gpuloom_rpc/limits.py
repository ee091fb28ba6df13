"""Limits that both ends of a call agree on."""

MAX_MESSAGE_BYTES = 32 * 2**20

MESSAGE_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
)
