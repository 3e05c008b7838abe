// node http_loop.js PORT: a request with leak=1 leaks at once under /now, and after a timer under /later.
const kept = [];
require("http")
  .createServer((request, response) => {
    const keep = (route) => request.url.startsWith(route) && request.url.endsWith("=1") && kept.push(Buffer.alloc(500000, 1));
    keep("/now");
    if (request.url.startsWith("/now")) return response.end("done");
    if (request.url.startsWith("/endless")) return response.write("line\n");
    setTimeout(() => {
      keep("/later");
      response.end("done");
    }, Math.random() * 4);
  })
  .listen(process.argv[2], "127.0.0.1");
