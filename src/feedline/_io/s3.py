"""Objects in S3: botocore finds the credentials and signs, and the web's client sends.

botocore's own sending costs several times the CPU, and its asynchronous form, under s3fs, can't be
installed beside the newest boto3. docs/remote.md compares the clients.
"""

import errno
import os
import re
import ssl
import time
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from feedline._io import web
from feedline._io.stores import PAST_THE_END, Listing, Refusal
from feedline._io.web import WebStore, of_this_process
from feedline._ir.errors import import_extra

_URL = re.compile(r"\w+://(arn:.*?accesspoint[:/][^/]+|[^/]*)/?(.*?)(?:\?versionId=(.+))?", re.S)
_CLIENT_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "endpoint_url",
    "use_ssl": "use_ssl",
}
_OPTIONS = {*_CLIENT_OPTIONS, "anon", "profile", "requester_pays", "client_kwargs", "config_kwargs"}
_CONFIG_OPTIONS = {"region_name", "s3", "signature_version", "connect_timeout", "read_timeout"}
_SIGNATURE_REUSED = 10  # seconds; botocore renews credentials well before they have so few left
_DIRECTORY_BUCKET = "--x-s3"
_FORBIDDEN, _TIMED_OUT = 403, 408


def foreign_options(configured: dict[str, Any]) -> list[str]:
    """Those in fsspec's configuration that only s3fs knows."""
    inner = set(configured.get("config_kwargs") or ()) - _CONFIG_OPTIONS
    return sorted((set(configured) - _OPTIONS) | inner)


class S3Store(WebStore):
    decodes = False  # an object's Content-Encoding is only a label on its bytes

    def __init__(self, url: str, configured: dict[str, Any]) -> None:
        import_extra("botocore.session", "remote")
        super().__init__(url, configured)
        parts = _URL.fullmatch(url)
        assert parts
        self._name, self._key, self._version = parts.groups()

    async def listing(self, page: str | None) -> Listing:
        prefix = self._key and self._key.removesuffix("/") + "/"
        found = await self._page(prefix, page)
        if prefix and not (page or any(found)):
            self._key = prefix[:-1]
            await self.size()  # fails if there is no such object either
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        # Consoles mark a folder with an empty object whose key ends in a slash.
        files = [key.removeprefix(prefix) for key in found.files if key != prefix]
        return Listing([x[len(prefix) : -1] for x in found.folders], files, found.next_page)

    async def write(self, content: bytes) -> None:
        async with await self._call("put_object", {"Key": self._key}, {}, content):
            pass

    async def send(self, headers: dict[str, str]) -> Any:
        if not self._key:
            raise OSError(errno.EINVAL, "this is a bucket, and no file")
        version = {"VersionId": self._version} if self._version else {}
        return await self._call("get_object", {"Key": self._key, **version}, headers)

    async def _page(self, prefix: str, page: str | None) -> Listing:
        token = {"ContinuationToken": page} if page else {}
        parameters = {"Prefix": prefix, "Delimiter": "/", **token}
        async with await self._call("list_objects_v2", parameters, {}) as response:
            answer = ElementTree.fromstring(await response.read())
        if not answer.tag.endswith("ListBucketResult"):
            raise OSError(errno.EINVAL, "the endpoint's answer is no listing of a bucket")
        decode = unquote_plus if answer.findtext("{*}EncodingType") == "url" else str
        folders = [decode(x.text or "") for x in answer.iterfind("{*}CommonPrefixes/{*}Prefix")]
        files = [decode(x.text or "") for x in answer.iterfind("{*}Contents/{*}Key")]
        next_page = answer.findtext("{*}NextContinuationToken") or None
        if answer.findtext("{*}IsTruncated") == "true" and next_page in (None, page):
            raise OSError(errno.EINVAL, "the endpoint cuts the listing short, with no next page")
        return Listing(folders, files, next_page if next_page != page else None)

    async def _call(
        self,
        operation: str,
        parameters: dict[str, str],
        headers: dict[str, str],
        body: bytes | None = None,
    ) -> Any:
        bucket = of_this_process(_Bucket, self._name, self.configured)
        tried = set()
        while True:
            tried.add(bucket.region)
            response = await bucket.request(operation, parameters, headers, body)
            if response.status < 300 or ("Range" in headers and response.status == PAST_THE_END):
                return response
            details = _error_in(await response.read())
            region = response.headers.get("x-amz-bucket-region") or details.get("Region")
            if not region or region in tried or len(tried) > 1:
                raise _refusal(response, details)
            bucket.move_to(region)


class _Bucket:
    """Its region, signatures and connections. Only the event loop's thread touches it."""

    def __init__(self, name: str, configured: dict[str, Any]) -> None:
        import botocore.httpsession
        import botocore.session

        self._name = name
        self._botocore = botocore.session.Session(profile=configured.get("profile"))
        self._options = {y: configured[x] for x, y in _CLIENT_OPTIONS.items() if x in configured}
        self._options |= configured.get("client_kwargs") or {}
        # Left alone, botocore signs a URL in a way that newer buckets refuse.
        version = None if name.endswith(_DIRECTORY_BUCKET) else "s3v4"
        self._config = {"signature_version": version} | (configured.get("config_kwargs") or {})
        if configured.get("anon"):
            self._config["signature_version"] = botocore.UNSIGNED
        self._pays = bool(configured.get("requester_pays"))
        self.region: str | None = None
        self.move_to(self._options.pop("region_name", None) or "")

        verify = self._options.get("verify")
        if verify is None:
            bundle = self._botocore.get_config_variable("ca_bundle")
            verify = bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True
        self._tls: ssl.SSLContext | bool = False
        if verify:
            certificates = botocore.httpsession.get_cert_path(verify)
            try:
                self._tls = ssl.create_default_context(cafile=certificates)
            except OSError as error:
                problem = f"the certificates in {certificates!r} can't be loaded: {error}"
                raise OSError(errno.EPERM, problem) from None
        aiohttp = import_extra("aiohttp", "remote")
        limits = aiohttp.ClientTimeout(
            sock_connect=self._config.get("connect_timeout", web.SILENCE),
            sock_read=self._config.get("read_timeout", web.SILENCE),
        )
        self._session = aiohttp.ClientSession(
            timeout=limits,
            auto_decompress=False,
            read_bufsize=web.READ_BUFFER,
            middlewares=(web.prepare_hop,),
        )

    def move_to(self, region: str) -> None:
        from botocore.config import Config

        def client(**config: Any) -> Any:
            settings = Config(**self._config | config)
            return self._botocore.create_client(
                "s3", region or None, config=settings, **self._options
            )

        if region == self.region:  # another request was told first
            return
        self._client = client()
        meta = self._client.meta
        style = {"addressing_style": "auto"} | (meta.config.s3 or {})
        # Or a signed URL names Amazon's global host, which does not serve the newer regions.
        if meta.endpoint_url.endswith(".amazonaws.com") and style["addressing_style"] == "auto":
            self._client = client(s3=style | {"addressing_style": "virtual"})
        self.region = meta.region_name
        self._signed: dict[tuple[str, ...], Any] = {}
        self._signed_at = time.time()

    async def request(
        self,
        operation: str,
        parameters: dict[str, str],
        headers: dict[str, str],
        body: bytes | None,
    ) -> Any:
        if self._pays:
            parameters = parameters | {"RequestPayer": "requester"}
            headers = headers | {"x-amz-request-payer": "requester"}
        return await self._session.request(
            "GET" if body is None else "PUT",
            self._url(operation, parameters),
            headers=headers,
            data=body,
            ssl=self._tls,
            allow_redirects=False,
        )

    def _url(self, operation: str, parameters: dict[str, str]) -> Any:
        """The range is not signed, so one signature serves all the samples in a container."""
        if not 0 <= time.time() - self._signed_at < _SIGNATURE_REUSED:
            self._signed, self._signed_at = {}, time.time()
        key = (operation, *parameters.values())
        if key not in self._signed:
            from botocore.exceptions import NoCredentialsError

            try:
                url = self._client.generate_presigned_url(
                    operation, parameters | {"Bucket": self._name}
                )
            except NoCredentialsError:
                problem = (
                    "there are no credentials for S3: run `aws configure` or set AWS_PROFILE, or "
                    "for a public bucket set FSSPEC_S3_ANON=true"
                )
                raise OSError(errno.EPERM, problem) from None
            self._signed[key] = import_extra("yarl", "remote").URL(url, encoded=True)
        return self._signed[key]


def _error_in(body: bytes) -> dict[str, str]:
    with suppress(ElementTree.ParseError):
        return {x.tag.rpartition("}")[2]: x.text or "" for x in ElementTree.fromstring(body)}
    return {}


def _refusal(response: Any, details: dict[str, str]) -> Exception:
    code = details.get("Code")
    message = details.get("Message") or code or response.reason
    is_about_the_object = code in (None, "AccessDenied") and not message.startswith("Request ")
    if response.status == _FORBIDDEN and not is_about_the_object:
        # A wrong key, signature or clock.
        return OSError(errno.EPERM, f"{message} (HTTP {response.status})")
    status = _TIMED_OUT if code == "RequestTimeout" else response.status
    return Refusal(status, message, response.headers)
