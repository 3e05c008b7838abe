/* holding NAME: each request leaves 20 kB in a global of that kind, or loses it. */
#include <leakblame.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct Session {
    virtual ~Session() = default;
    std::vector<char> state = std::vector<char>(20000, 1);
};

namespace model {
std::map<int, std::shared_ptr<Session>> sessions;
}
static std::vector<std::string> answers;

struct Link {
    Link *older;
    char data[20000];
};
static Link *newest;

static void handle(const std::string &name, int number, std::vector<std::string> &local) {
    if (name == "map")
        model::sessions[number] = std::make_shared<Session>();
    if (name == "vector")
        answers.emplace_back(20000, 'x');
    if (name == "list")
        newest = new Link{newest, {}};
    if (name == "local")
        local.emplace_back(20000, 'x');
    if (name == "lost")
        new Session; /* and with it the block that only it points to */
}

int main(int, char **words) {
    auto *local = new std::vector<std::string>;
    for (int number = 0; number < 600; number++) {
        leakblame_request_begin("", "handle");
        handle(words[1], number, *local);
        leakblame_request_end();
        usleep(500);
    }
    exit(0); /* `local` is still on the stack */
}
