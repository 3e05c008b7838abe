used = reserved = 0


def _cuda_hasPrimaryContext(device):
    return device == 1


def _cuda_memoryStats(device):
    assert device == 1, "this would have created a context"
    return {"allocated_bytes": {"all": {"current": used}}, "reserved_bytes": {"all": {"current": reserved}}}
