"""uvicorn's command, as a script: Scalene runs no module."""

import uvicorn

uvicorn.main()
