"""Stores backups in an S3-compatible bucket. It finds credentials as AWS's own tools do."""

import base64
import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from talostack.errors import TalostackError
from talostack.spec.backup_places import BucketAddress

PART_SIZE = 32 << 20
_SETTINGS = Config(
    connect_timeout=15,
    retries={"mode": "standard"},
    # Many servers, Ceph's and Swift's among them, refuse the trailing checksums that boto3 sends by default.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


@dataclass(frozen=True)
class Bucket:
    address: BucketAddress

    @functools.cached_property
    def _client(self) -> Any:
        options = self.address.options
        session = boto3.Session(profile_name=options.get("profile"), region_name=options.get("region"))
        return session.client("s3", endpoint_url=options.get("endpoint"), config=_SETTINGS)

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self.address.name, "Key": self.address.prefix + name}

    def location(self, name: str) -> str:
        return self.address.url(name)

    def names(self) -> list[str]:
        bucket, prefix = self.address.name, self.address.prefix
        with _explained(f"{self.address.url()} cannot be listed"):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
            return [each["Key"].removeprefix(prefix) for page in pages for each in page.get("Contents", ())]

    @contextlib.contextmanager
    def drafting(self, name: str) -> Iterator[IO[bytes]]:
        """Yields a local file, and uploads it.

        The object exists only once the server has checked each part's digest.
        """
        with _explained(f"No backup can be written to {self.address.url()}"), tempfile.TemporaryFile() as draft:
            yield draft
            size = draft.seek(0, os.SEEK_END)
            draft.seek(0)
            if size <= PART_SIZE:
                self._client.put_object(**self._object(name), **_with_digest(draft.read()))
            else:
                self._upload_in_parts(name, draft)

    def _upload_in_parts(self, name: str, file: IO[bytes]) -> None:
        upload = self._object(name)
        upload["UploadId"] = self._client.create_multipart_upload(**upload)["UploadId"]
        try:
            parts = []
            for number, part in enumerate(iter(lambda: file.read(PART_SIZE), b""), 1):
                tag = self._client.upload_part(**upload, PartNumber=number, **_with_digest(part))["ETag"]
                parts.append({"PartNumber": number, "ETag": tag})
            self._client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
        except BaseException:
            with contextlib.suppress(BotoCoreError, ClientError):
                self._client.abort_multipart_upload(**upload)
            raise

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy:
            with _explained(f"{self.location(name)} cannot be read"):
                copy.writelines(self._client.get_object(**self._object(name))["Body"].iter_chunks(1 << 20))
                copy.seek(0)
            yield copy

    def delete(self, name: str) -> None:
        with _explained(f"{self.location(name)} cannot be deleted"):
            self._client.delete_object(**self._object(name))


def _with_digest(body: bytes) -> dict[str, Any]:
    return {"Body": body, "ContentMD5": base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()}


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except NoCredentialsError:
        raise TalostackError(f"{what}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.") from None
    except ClientError as error:
        details = error.response.get("Error", {})
        raise TalostackError(f"{what}: {details.get('Code')} ({details.get('Message')}).") from None
    except (BotoCoreError, OSError, ValueError) as error:
        raise TalostackError(f"{what}: {error}.") from None
