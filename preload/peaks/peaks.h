/* What was live when the whole tree's memory, or a GPU's, was at its highest. */
#pragma once
#include "core/core.h"

/* levels.c. Call the first two before taking the lock: one when a block of the host's memory is
 * about to get a row, and one when a GPU is first used. `name` is the same in every process. */
void lb_expect_block(size_t bytes);
void lb_expect_gpu(int device, uint64_t name);
void lb_note_tensor_bytes(int device, uint64_t in_use);
/* The process is exiting, so its level falls to nothing. From an exec it `may_return`. */
void lb_leave_peaks(bool may_return);
/* Whether the level has lately been rising above all that it was before. */
bool lb_is_breaking_records(bool on_a_gpu);

/* These need the lock. They ignore a row that is pending, or of a kind that is not counted. */
void lb_raise_level(const struct lb_row *row, int64_t bytes);
/* Call this while the bytes are still mapped. Other processes learn of the fall only at
 * lb_publish_level, so that a realloc does not look like a valley between two peaks. */
void lb_lower_level(const struct lb_row *row, uint64_t address, int64_t bytes);
void lb_publish_level(const struct lb_row *row);
/* For a row that is merged or changes its kind, while no memory is allocated or freed. */
void lb_correct_level(const struct lb_row *row, int64_t bytes);
void lb_mark_shortage(int device);
