/* The table of shared requests tells a server's other processes what became of a request: its label
 * and outcome, by the hash of its ID.
 *
 * Any process of the server can write anything here, so nothing that is read is used as an index,
 * and no process is ever waited for. At worst, a race mislabels one request in another process. */
#include "tables.h"

#define BUCKETS 512
#define WAYS 8
#define OUTCOME_BITS 3ull

struct shared_requests {
    uint64_t heads[BUCKETS][WAYS]; /* a key, with the outcome in its lowest bits */
    struct entry {
        uint64_t label;
        uint32_t pid, written; /* `written` is in milliseconds */
        char id[LB_ID_BYTES];  /* for an alias, the request's ID */
    } entries[BUCKETS][WAYS];
};
_Static_assert(sizeof(struct shared_requests) <= sizeof lb_shared_tables->requests, "table layout");

static struct shared_requests *table(void) {
    return lb_shared_tables ? (struct shared_requests *)lb_shared_tables->requests : NULL;
}

static uint32_t bucket_of(uint64_t key) {
    return lb_mix(key, 0) % BUCKETS;
}

static int way_of(uint64_t key, uint64_t *head) {
    for (int way = 0; way < WAYS; way++) {
        *head = LB_ACQUIRE(table()->heads[bucket_of(key)][way]);
        if ((*head ^ key) <= OUTCOME_BITS)
            return way;
    }
    return -1;
}

/* Chooses a place in the bucket: the key's own if it has one, or else the oldest. Entries that have
 * ended are replaced before any that are in flight. */
static int way_for(uint64_t key, uint32_t now) {
    uint64_t head, best_score = 0;
    int best = way_of(key, &head);
    if (best >= 0)
        return best;
    for (int way = 0; way < WAYS; way++) {
        head = LB_LOAD(table()->heads[bucket_of(key)][way]);
        uint32_t age = now - LB_LOAD(table()->entries[bucket_of(key)][way].written);
        uint64_t score = !head ? UINT64_MAX : (uint64_t)!!(head & OUTCOME_BITS) << 32 | age;
        if (score >= best_score) {
            best = way;
            best_score = score;
        }
    }
    return best;
}

static void write_entry(uint64_t key, struct lb_posting posting, const char *id) {
    LB_NEEDS_LOCK();
    if (!table())
        return;
    uint32_t now = lb_now() / LB_MS;
    int way = way_for(key, now);
    struct entry *entry = &table()->entries[bucket_of(key)][way];
    LB_STORE(entry->label, posting.label);
    LB_STORE(entry->written, now);
    LB_STORE(entry->pid, posting.pid);
    if (id)
        memcpy(entry->id, id, sizeof entry->id);
    LB_PUBLISH(table()->heads[bucket_of(key)][way], (key & ~OUTCOME_BITS) | posting.outcome);
}

static const struct entry *find_entry(uint64_t key, uint64_t *head) {
    LB_NEEDS_LOCK();
    int way = table() ? way_of(key, head) : -1;
    return way < 0 ? NULL : &table()->entries[bucket_of(key)][way];
}

void lb_post(uint64_t key, struct lb_posting posting) {
    write_entry(key, posting, NULL);
}

bool lb_read_posting(uint64_t key, struct lb_posting *posting) {
    uint64_t head;
    const struct entry *entry = find_entry(key, &head);
    if (entry)
        *posting =
            (struct lb_posting){LB_LOAD(entry->label), LB_LOAD(entry->pid), head & OUTCOME_BITS};
    return entry;
}

static uint64_t key_of_alias(const char *alias) {
    return lb_mix(lb_hash_text(alias), 1) | 1ull << 63;
}

/* An alias is read soon or not at all, so it is marked as ended, to be replaced first. */
void lb_post_alias(uint64_t handle, const char *alias) {
    LB_ENTER_OR_RETURN();
    lb_lock();
    const struct lb_request *request = lb_request_record(handle);
    if (request && *request->id && alias)
        write_entry(key_of_alias(alias), (struct lb_posting){.outcome = LB_OK}, request->id);
    lb_unlock();
}

bool lb_find_alias(const char *alias, char id[LB_ID_BYTES]) {
    LB_ENTER_OR_RETURN(false);
    lb_open_shared_tables();
    uint64_t head;
    lb_lock();
    const struct entry *entry = alias ? find_entry(key_of_alias(alias), &head) : NULL;
    if (entry)
        memcpy(id, entry->id, LB_ID_BYTES);
    lb_unlock();
    id[LB_ID_BYTES - 1] = 0;
    return entry;
}
