"""The floor for one call: FastAPI parsing a request and writing a reply of the right shape."""

import sys

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/filter")
async def keep_all(request: Request) -> Response:
    names = orjson.loads(await request.body())["NodeNames"]
    reply = {
        "Nodes": None,
        "NodeNames": names,
        "FailedNodes": {},
        "FailedAndUnresolvableNodes": {},
        "Error": "",
    }
    return Response(orjson.dumps(reply), media_type="application/json")


@app.post("/prioritize")
async def score_nothing(request: Request) -> Response:
    names = orjson.loads(await request.body())["NodeNames"]
    reply = [{"Host": name, "Score": 0} for name in names]
    return Response(orjson.dumps(reply), media_type="application/json")


if __name__ == "__main__":
    uvicorn.run(
        app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, timeout_keep_alive=600
    )
