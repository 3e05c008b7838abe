"""What a label says of its requests. The adapters under inside/ spell these."""


def is_websocket(label: str) -> bool:
    return label.partition(" ")[0] == "WEBSOCKET"


def is_batch_of_a_loop(label: str) -> bool:
    return label.startswith("DataLoader(")
