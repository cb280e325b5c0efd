"""Files on the Hugging Face Hub. Its library finds them, and the web client fetches their bytes."""

import asyncio
import functools
from typing import Any

from feedline._io.stores import BlockingStore, Listing
from feedline._io.web import WebStore
from feedline._ir.errors import import_extra


class HubStore(WebStore):
    def __init__(self, url: str, configured: dict[str, Any]) -> None:
        """`configured` has fsspec's options for `hf`, such as `token` and `endpoint`."""
        super().__init__(url, {})
        library = import_extra("huggingface_hub", "hub")
        self._files, self._url = library.HfFileSystem(**configured), url
        self._headers = functools.partial(
            import_extra("huggingface_hub.utils", "hub").build_hf_headers,
            token=configured.get("token"),
        )

    async def listing(self, page: str | None) -> Listing:
        path = await asyncio.to_thread(lambda: self._files.resolve_path(self._url).unresolve())
        self._files.invalidate_cache(path)
        return await BlockingStore(self._files, path).listing(page)

    async def send(self, headers: dict[str, str]) -> Any:
        """aiohttp drops the token when the Hub redirects to another host."""
        self.path, own = await asyncio.to_thread(self._resolved)
        return await super().send(own | headers)

    def _resolved(self) -> tuple[str, dict[str, str]]:
        found, library = self._files.resolve_path(self._url), import_extra("huggingface_hub", "hub")
        if not hasattr(found, "repo_id"):  # a bucket
            return self._files.url(self._url), self._headers()
        place = {"repo_type": found.repo_type, "revision": found.revision}
        url = library.hf_hub_url(
            found.repo_id, found.path_in_repo, **place, endpoint=self._files.endpoint
        )
        return url, self._headers()
