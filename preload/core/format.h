/* The layout of the file that each process writes, and a new one after each exec. docs/format.md
 * describes it. After a change, run generate_layout.py, which writes the Python side from this. */
#pragma once
#include <stdint.h>

#define LB_MAGIC "LEAKBLAM"
#define LB_FORMAT 3

enum lb_kind {
    LB_HEAP,
    LB_PYTHON,
    LB_MMAP,
    LB_PINNED,
    LB_DEVICE,
    LB_SHM,
    LB_ARENA,     /* where CPython keeps its small objects */
    LB_ALLOCATOR, /* what jemalloc and its like map for themselves */
    LB_JVM,
    LB_SHM_POOL, /* in use inside a segment; the address is its inode */
    LB_TENSORS,  /* in use inside a library's GPU pool; the address is the pool << 8 | the device */
    LB_OWN,      /* the shim's own anonymous memory. It has a total in `live`, but no rows */
    LB_KINDS,    /* the number of kinds that have a total in the header */
    LB_POOLED = LB_KINDS, /* one tensor in PyTorch's GPU cache; its total is that of LB_TENSORS */
    LB_CUDA_OBJECT,       /* a stream, event or graph, of size 1; `resident` says which */
};

enum lb_row_flag {
    LB_ROW_PENDING = 1 << 0,    /* written before the real call, which has not returned */
    LB_ROW_INFERRED = 1 << 1,   /* the request had ended */
    LB_ROW_RECYCLABLE = 1 << 2, /* a CPython free list may since have handed it to someone else */
    LB_ROW_COLLECTED = 1 << 3,  /* freed by Python's cycle collector */
    LB_ROW_FAILED = 1 << 4,     /* the allocation was refused. CUDA's error is the address. */
    LB_ROW_PROBED = 1 << 5,     /* `resident` is known */
    LB_ROW_GUESSED = 1 << 6,    /* a native thread made it while the request was in flight */
    LB_ROW_ALONE = 1 << 7,      /* with LB_ROW_GUESSED: no other request was in flight */
};

enum lb_notice {
    LB_NOTICE_UNKNOWN_PYTHON = 1 << 0,
    LB_NOTICE_OWN_MALLOC = 1 << 1,
    LB_NOTICE_ATTACHED = 1 << 2,
    LB_NOTICE_HOOKED = 1 << 3, /* an attach's hooks and adapters are in place */
    LB_NOTICE_WALKS = 1 << 4,  /* it may be asked for a heap walk */
};

/* The file processes/control, which every process maps under --max-size, --rolling or an attach. A
 * process that gets it from the file broker can only read it. */
struct lb_control {
    int64_t room;       /* bytes that all files together may still grow by, less `granted` */
    uint64_t lease;     /* an attached shim stops by itself at this time */
    int64_t granted;    /* bytes by which the recorder has grown files for others */
    uint32_t most_rows; /* the most live rows in one process; 0 unless the capture is rolling */
    uint32_t least_interval; /* raised while the logs fill faster than they should be compacted */
    char socket[32]; /* the file broker's name, which identifies the run that may record here */
};

/* Used in place of an errno, when --max-size has been reached. */
#define LB_NO_ROOM_LEFT 1000
/* Also used in place of an errno. These say why the shim refused to make a heap walk. */
#define LB_OWN_FILTER 1001
#define LB_NEAR_LIMIT 1002
#define LB_LONG_PAUSE 1003
#define LB_FEW_TASKS 1004

/* How the recorder asks a process for heap walks. The recorder writes the fields up to
 * `most_anonymous`, and the shim writes the rest. A heap walk is wanted while `asked` is greater
 * than `answered`. `none_at_the_end` forbids the one at exit. */
struct lb_walk_control {
    uint32_t asked, none_at_the_end;
    uint32_t allowance;      /* MiB that the copy may take for its tables */
    uint32_t most_anonymous; /* MiB of anonymous memory above which a copy would not fit */
    uint32_t answered;
    uint16_t error;   /* the errno, if the last heap walk could not be started */
    uint16_t modules; /* how many Python had at its last import, which tells that it is starting */
    uint32_t taken;
    uint32_t copy_has_files; /* 1 until a new copy has unmapped the server's files */
};

struct lb_header {
    char magic[8]; /* written last */
    uint32_t format, pid, ppid;
    uint16_t notices;
    uint16_t growth_error; /* errno of the last failure to grow the file */
    uint64_t started;      /* all times are the host's CLOCK_MONOTONIC nanoseconds */
    uint64_t start_ticks;  /* field 22 of /proc/PID/stat: with pid, it names one process */
    uint64_t stopping;     /* when it began to exit */
    uint64_t ended;        /* when exit or exec was called */
    uint64_t dropped;      /* rows and requests that were over a table's limit */
    uint64_t interval;     /* the sampling interval now; 0 is exact */
    uint64_t first_request, last_request, requests;
    int32_t exit_code; /* -1 until exit is called */
    uint32_t python;   /* 0x030b for CPython 3.11 */
    uint32_t forked;   /* 1 if the image was inherited by fork */
    uint32_t first_chunk;
    uint64_t gap_since; /* when the current gap began; 0 if there is none */
    uint64_t detached;  /* when an attached shim stopped */
    int64_t live[LB_KINDS];
    uint64_t allocated[LB_KINDS];
    char allocator[192];
    char executable[512];
    char command[2976]; /* NUL-separated, as in /proc/PID/cmdline, with secrets left out */
    uint64_t most_in_flight;
    uint64_t length;      /* to the end of the last chunk; plus 1 if LB_END_MARK follows */
    uint64_t registered;  /* bytes of its own memory that it has had CUDA pin */
    uint64_t filled;      /* bytes in all the chunks of logs that have become full */
    uint64_t forgotten;   /* new stacks use no node with an ID up to this one */
    uint64_t connections; /* how many it has accepted */
    uint64_t steps;
    uint64_t continued; /* requests that another process began, and that are counted there */
    struct lb_walk_control walks;
};

enum lb_table {
    LB_LIVE_ROWS = 1,
    LB_LIVE_REQUESTS,
    LB_LABELS,
    LB_DEAD_ROWS,
    LB_ENDED_REQUESTS,
    LB_NODES,
    LB_TICKS,
    LB_EVENTS,
    LB_TEXTS,
    LB_PEAKS,
    LB_REQUEST_PEAKS,
    LB_TABLES
};

struct lb_chunk {
    uint32_t table, bytes; /* bytes includes this header */
    uint32_t used;         /* bytes of whole records, in the tables that only grow */
    uint32_t serial;       /* counts from 1 in each table */
    uint32_t is_archived;  /* set by the recorder; the shim may then reuse the chunk */
    uint32_t spare[9];
    uint64_t end_mark; /* LB_END_MARK, if the file's last chunk once ended just before here */
};
/* Follows the last chunk, so that a reader can tell the file's unused zeros from lost data. */
#define LB_END_MARK 0x444e454b41454c2eull

struct lb_row {
    uint32_t id; /* written last; 0 is an empty slot */
    uint32_t stack;
    uint64_t address, size, born, died, request;
    float scale;            /* 1 / the chance that this allocation was sampled */
    uint32_t requests_seen; /* requests that had ended when it was born */
    uint32_t thread;
    uint8_t kind, flags;
    uint8_t resident; /* percent of a mapping's pages; for LB_DEVICE, LB_OF_A_CACHE or 0 */
    uint8_t device;
};
/* PyTorch's cache took this block of GPU memory. The tensors inside it have rows of their own. */
#define LB_OF_A_CACHE 255

/* A peak is of one pool of memory: 0 is the host's, and 1 + N that of the process's GPU N. */
#define LB_POOLS 17
/* How many peaks are kept of each pool. The last place is for the moment when memory ran out. */
#define LB_PEAK_PLACES 6

/* What one process had at one of the tree's peaks. It begins a chunk of LB_PEAKS, and the rest of
 * that is struct lb_peak_part. It is overwritten when the tree gives the place to a higher peak. */
struct lb_peak {
    uint64_t time;   /* the same in every process, and written last; 0 is an empty place */
    uint64_t height; /* the tree's level, by which peaks are chosen */
    uint64_t level;  /* the weight of this process's rows */
    /* On the host, RssAnon and VmSwap by the kernel. On a GPU, the exact bytes in use. */
    uint64_t resident;
    uint64_t shared;    /* RssShmem */
    uint64_t inherited; /* what was resident beyond its rows, when it first had many */
    uint32_t in_flight;
    uint8_t pool, place;
    uint8_t is_alone; /* the process could not share its level, so the peak is its own */
};

enum lb_part_flag {
    LB_PART_OF_SEVERAL = 1 << 0, /* made by requests in flight, of which `request` is one */
    LB_PART_OF_ENDED = 1 << 1,   /* the same for requests that had ended */
    LB_PART_OLD = 1 << 2,        /* it had lived for longer than it went on to */
    LB_PART_COLLECTED = 1 << 3,
};

/* Rows that were alive at a peak, and that died before the process began to exit. */
struct lb_peak_part {
    uint64_t request, bytes;
    uint32_t stack;
    float age, life_left; /* seconds, as means by bytes */
    uint16_t rows;
    uint8_t flags;
    uint8_t spread; /* by how many percent `life_left` is short of the last row's */
};

/* The ended requests or steps of one label that held about the same at their highest, and had about
 * the same size. A request's size is that of its body, and a step's the number of its members. */
struct lb_request_peak {
    uint32_t label;
    uint8_t pool, is_step;
    uint8_t has_one_size; /* otherwise the sizes are unknown or mixed */
    uint64_t count;
    uint64_t bytes, size, nanoseconds; /* these and the next two are sums */
    uint64_t dispersion;               /* the sampling variance of `bytes`, divided by it */
    uint64_t left;                     /* what was still live at the end */
    float most_bytes, most_size;
};

enum lb_outcome { LB_IN_FLIGHT, LB_OK, LB_ERROR, LB_ABORTED };

enum lb_request_flag {
    LB_IS_STEP = 1 << 0,
    /* Known only from the steps that name it. While in flight, `ended` is when it was last seen. */
    LB_IS_REMOTE = 1 << 1,
    LB_IS_GUESSED = 1 << 2, /* a step that may also have done work for other requests */
    LB_IS_DISCARDED =
        1 << 3, /* not counted, most often because the program marked the work itself */
};

#define LB_ID_BYTES 88
#define LB_MEMBERS_A_RECORD 11

/* A request, or a step of work that requests share. A step with more members than fit in one record
 * continues in further records. */
struct lb_request {
    uint64_t handle; /* written last; 0 is an empty slot */
    uint64_t began, ended;
    uint64_t step; /* a request's latest step; or the step that a further record continues */
    union {
        uint32_t label;
        uint32_t newcomers; /* a bit for each member that is in its first step */
    };
    uint8_t outcome, flags;
    uint16_t steps; /* how many steps a request has been in */
    union {
        char id[LB_ID_BYTES];
        uint64_t members[LB_MEMBERS_A_RECORD];
    };
};

struct lb_label {
    uint64_t ok, error, aborted;
    uint64_t key;   /* identifies the label in every process */
    char name[112]; /* empty if only another process knows it */
};

/* One label's running totals at one moment. */
struct lb_tick {
    uint64_t time, ok, error;
    uint32_t label, aborted;
};

#define LB_PYTHON_FRAME (1ull << 63)
#define LB_OFFSET_BITS 44

/* A stack is a node; its frames are the path to the root, node 0. */
struct lb_node {
    uint32_t id, parent;
    uint64_t frame; /* module << LB_OFFSET_BITS | offset, or LB_PYTHON_FRAME | key */
};

enum lb_event_type {
    LB_EVENT_REAPED = 1,      /* a: pid, b: wait status */
    LB_EVENT_SIGNALLED,       /* a: pid, b: signal */
    LB_EVENT_FULL_COLLECTION, /* Python's collector went over every object */
    LB_EVENT_GARBAGE,         /* `stack` has made objects that only the collector freed */
    LB_EVENT_SHM_OPENED,      /* a: device, b: inode, c: 1 if this call created it */
    LB_EVENT_SHM_SIZED,       /* c: the new size */
    LB_EVENT_SHM_MAPPED,      /* c: the size of the segment */
    LB_EVENT_SHM_UNLINKED,
    /* A pool's level between requests. a: as for LB_TENSORS, or 255; b: used, c: reserved. */
    LB_EVENT_GAUGE,
    LB_EVENT_TOTALS, /* a: 0, b: bytes in use by glibc's own count; or a: 1, b: CPython's blocks */
    /* A gap has ended. a: when it began, b: bytes that got no row, c: growth_error. */
    LB_EVENT_GAP,
    LB_EVENT_THREAD,     /* `stack` made a thread that has lasted */
    LB_EVENT_DESCRIPTOR, /* `stack` made a descriptor that has lasted. a: its number */
    /* The level of PyTorch's cache at any moment. a: interval << 8 | device; b and c: as above for
     * a pool. */
    LB_EVENT_CACHE,
    LB_EVENT_GPU,      /* a: device; b and c: its UUID */
    LB_EVENT_GPU_ROOM, /* a: device, b: free bytes or -1, c: all its bytes */
    LB_EVENT_CHILD,    /* `stack` is about to start a process. c: how many there have been */
    LB_EVENT_FILE,     /* `stack` created a file on a tmpfs. a: device, b: inode, c: as above */
};

struct lb_event {
    uint64_t time, a, b, c, request;
    uint32_t type, stack;
};

enum lb_text_type {
    LB_TEXT_MODULE = 1, /* key: module; path, build ID */
    LB_TEXT_FRAME,      /* key: frame, number: line; function, file */
    LB_TEXT_WARNING,
    LB_TEXT_SEGMENT, /* key: inode, number: device; name */
};

/* Followed by two NUL-terminated strings, padded to 8 bytes. */
struct lb_text {
    uint64_t key;
    int32_t number;
    uint16_t type, bytes;
};

/* The files PID-TIME.lb.look0 to look2 each hold one heap walk: a struct lb_walk_result, then the
 * held blocks, the hops and the NUL-terminated texts. */
#define LB_WALK_MAGIC "LEAKLOOK"
#define LB_COPY_NAME "leakblame-look"
#define LB_WALK_SECONDS 15 /* the longest that the copy may live */
enum lb_walk_state {
    LB_WALK_RUNNING,
    LB_WALK_DONE,
    LB_WALK_FAILED,
    LB_WALK_CALLED_OFF,
    LB_WALK_UNSUPPORTED, /* the copy could not let go of the server's descriptors */
};
enum lb_walk_flag {
    LB_WALK_AT_THE_END = 1 << 0,
    LB_WALK_COMPLETE = 1 << 1, /* all memory was searched, so what was not reached is lost */
    LB_WALK_COLLECTOR_IS_ON = 1 << 2,
    LB_WALK_HAS_ROLES = 1 << 3, /* otherwise it is from format 2, where `roles` was padding */
};

struct lb_walk_result {
    char magic[8];
    uint32_t is_called_off; /* set by the recorder */
    uint32_t state;         /* written last */
    uint64_t began, ended, pause, cpu, own_bytes;
    int64_t arrow_bytes; /* in use, by Arrow's own count; -1 if it is not loaded */
    uint32_t flags, reached, held_count, hop_count, text_bytes;
    uint32_t frozen; /* how many objects gc.freeze() hides from the collector */
};

/* What would become of a block if the holders on its paths let go. */
enum lb_fate {
    LB_FATE_UNKNOWN,
    LB_FATE_FREED,
    LB_FATE_KEPT,          /* by its last path, which has no holder that could be cut */
    LB_FATE_KEPT_NATIVELY, /* by a reference that no Python object accounts for */
};

/* One path to a block. Round 0 is the first. Each later round has the path that is left once the
 * holders on the earlier ones are cut, or else a path through another holder that keeps it. */
struct lb_held {
    uint64_t address;
    uint64_t key; /* when its row was born; for a segment, the inode */
    uint32_t hop;
    uint8_t kind, round, fate;
};

/* How a hop's parent refers to it. */
enum lb_link {
    LB_LINK_INDIRECT, /* through native blocks, or far down a chain */
    LB_LINK_UNNAMED,
    LB_LINK_ITEM,
    LB_LINK_ATTRIBUTES, /* as its __dict__ */
    LB_LINK_ATTRIBUTE,
    LB_LINK_KEPT_ATTRIBUTE, /* in a dict that stands in for its owner's __dict__ */
    LB_LINK_VARIABLE,
    LB_LINK_CLOSURE,
    LB_LINK_DEFAULT,
    LB_LINK_KEY, /* under a key that is a literal in the program's own code */
};

enum lb_shape {
    LB_SHAPE_OTHER,
    /* A native block. Its `scope` has the mangled names of the C++ classes on the way to it. */
    LB_SHAPE_BLOCK,
    LB_SHAPE_CONTAINER, /* list, tuple or dict */
    LB_SHAPE_BUFFER,
    LB_SHAPE_ARRAY, /* numpy's. items: its elements */
    LB_SHAPE_SET,
    LB_SHAPE_DEQUE,
    LB_SHAPE_LRU_CACHE,
    LB_SHAPE_CACHETOOLS,
    LB_SHAPE_MODULE, /* its globals */
    LB_SHAPE_CLASS,
    LB_SHAPE_FUNCTION,
    LB_SHAPE_CELL,
    LB_SHAPE_FRAME,
    LB_SHAPE_COROUTINE,
    LB_SHAPE_TASK,
    LB_SHAPE_THREAD,
    LB_SHAPE_THREAD_LOCAL,
    LB_SHAPE_WEAK,
    /* A native global. file: the module, scope: its build ID, items: the offset in it. */
    LB_SHAPE_GLOBAL,
    LB_SHAPE_UNNAMED,
    LB_SHAPE_GARBAGE,
    LB_SHAPE_LOST,
    LB_SHAPE_FREE_LIST, /* a root: its children are dead tuples that CPython keeps for reuse */
    LB_SHAPE_INTERNED,  /* a root: its children are strings that CPython never frees */
    LB_SHAPE_THREADS,   /* a root: all the threads that run one function. items: their count */
    LB_SHAPE_STACK,     /* one of those threads. Its children are its frames. */
    LB_SHAPE_ATEXIT,    /* a root. items: the callbacks that are registered */
    LB_SHAPE_METHOD,
};

enum lb_role {
    LB_ROLE_ITEM = 1 << 0,         /* its parent is the holder, and was cut */
    LB_ROLE_DOUBTFUL = 1 << 1,     /* the way to it has a pointer of a sort that is often stale */
    LB_ROLE_CLOSES_CYCLE = 1 << 2, /* it is the first object of its garbage again */
    LB_ROLE_KEEPS_KEYS = 1 << 3,   /* a weak mapping's dict, whose values refer to their keys */
};

/* One object or block on a path from a root. Hop 0 stands for none, and a hop always comes after
 * its parent. */
struct lb_hop {
    uint32_t parent;
    uint8_t link, shape;
    uint8_t is_shared; /* it has more references than a cache alone would hold */
    uint8_t roles;
    uint32_t name, type;  /* these four are offsets into the texts */
    uint32_t scope, file; /* of the module, class or function that assigns its children */
    int64_t items, limit; /* -1 if it has none */
};

_Static_assert(sizeof(struct lb_walk_result) == 88 && sizeof(struct lb_hop) == 40, "walk layout");
_Static_assert(sizeof(struct lb_peak) == 56 && sizeof(struct lb_peak_part) == 32, "peak layout");
_Static_assert(sizeof(struct lb_header) == 4096, "header layout");
_Static_assert(sizeof(struct lb_row) == 64 && sizeof(struct lb_request) == 128, "table layout");
