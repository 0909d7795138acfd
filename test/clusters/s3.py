"""Moto's S3 server, which can be watched, held up and made to refuse."""

import logging
import threading

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

REFUSAL = b"<Error><Code>AccessDenied</Code><Message>Not today</Message></Error>"


class Server:
    """``on_request(method, path)`` is called first. If it returns true, the request is refused."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.address = f"http://127.0.0.1:{self._server.port}"
        self.requests = []
        self.on_request = lambda method, path: None
        self._client = boto3.client("s3", endpoint_url=self.address)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def _answer(self, request, respond):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        self.requests.append(("COPY" if "HTTP_X_AMZ_COPY_SOURCE" in request else method, path))
        if self.on_request(method, path):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            respond("403 Forbidden", [("Content-Length", str(len(REFUSAL)))])
            return [REFUSAL]
        return self._moto(request, respond)

    def use_bucket(self, name):
        self._client.create_bucket(Bucket=name)
        self.bucket, self.url, self.requests = name, f"s3://{name}/run", []

    def names(self):
        listing = self._client.list_objects_v2(Bucket=self.bucket)
        return [item["Key"] for item in listing.get("Contents", ())]

    def read(self, key):
        return self._client.get_object(Bucket=self.bucket, Key=key)["Body"].read()
