/* idle SECONDS: says that it is ready, and sleeps. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    puts("ready");
    fflush(stdout);
    return sleep(count > 1 ? atoi(words[1]) : 0);
}
