/* grower MEBIBYTES GO: once the file GO exists it takes that much, says so, and waits to be killed.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    while (access(words[count - 1], F_OK))
        usleep(50000);
    for (int taken = 0; taken < atoi(words[1]); taken++) {
        memset(malloc(1 << 20), 1, 1 << 20);
        usleep(30000);
    }
    puts("taken");
    fflush(stdout);
    return pause();
}
