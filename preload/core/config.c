/* Parses LEAKBLAME_CAPTURE, the settings that the recorder passes to the shim. */
#include <stdlib.h>

#include "core.h"

struct lb_config lb_config;

enum { CONTROLLED = 1, WALKS = 2, CONFINED = 4, KILLED_WHOLE = 8, FILTERS_SHIFT = 8 };

/* INTERVAL:SEED:FLAGS:SOCKET:DIRECTORY, where an interval of 0 adapts and 1 is exact. */
bool lb_read_setting(const char *entry) {
    char *at;
    if (strncmp(entry, LB_CAPTURE, strlen(LB_CAPTURE)) || strlen(entry) >= sizeof lb_config.setting)
        return false;
    unsigned long interval = strtoul(entry + strlen(LB_CAPTURE), &at, 10);
    if (*at != ':')
        return false;
    lb_config.seed = strtoull(at + 1, &at, 10);
    unsigned long flags = *at == ':' ? strtoul(at + 1, &at, 10) : 0;
    lb_config.controlled = flags & CONTROLLED;
    lb_config.walks = flags & WALKS;
    lb_config.is_confined = flags & CONFINED;
    lb_config.is_killed_whole = flags & KILLED_WHOLE;
    lb_config.usual_filters = flags >> FILTERS_SHIFT;
    const char *directory = *at == ':' ? strchr(at + 1, ':') : NULL;
    if (!directory)
        return false;
    lb_copy_text(lb_config.socket, LB_MIN(sizeof lb_config.socket, (size_t)(directory - at)),
                 at + 1);
    lb_copy_text(lb_config.directory, sizeof lb_config.directory, directory + 1);
    lb_copy_text(lb_config.setting, sizeof lb_config.setting, entry);
    lb_config.exact = interval == 1;
    lb_config.fixed_interval = LB_MIN(interval, 1ul << 30);
    return true;
}
