"""An S3 server on loopback that can be told to fail.

`PUT /fault?seconds=S&only=TEXT` answers 503 for S seconds to requests whose address has TEXT.
An upload named slow.json is announced on standard output, and takes a second to begin.
    python -m tests.workspace.faulty_s3 PORT
"""

import sys
import time
from urllib.parse import parse_qsl

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

s3 = DomainDispatcherApplication(create_backend_app)
fault = {"until": 0, "only": ""}


def app(request, respond):
    path, query = request["PATH_INFO"], request["QUERY_STRING"]
    if path == "/fault":
        asked = dict(parse_qsl(query))
        fault.update(until=time.monotonic() + float(asked["seconds"]), only=asked.get("only", ""))
        respond("200 OK", [])
        return []
    if time.monotonic() < fault["until"] and fault["only"] in f"{path}?{query}":
        respond("503 Slow Down", [("Content-Type", "application/xml")])
        return [b"<Error><Code>SlowDown</Code></Error>"]
    if path.endswith("slow.json") and query.startswith("uploads"):
        print(path, flush=True)
        time.sleep(1)
    return s3(request, respond)


if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[1]), app, threaded=True).serve_forever()
