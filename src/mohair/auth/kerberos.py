"""Kerberos through the system's GSSAPI library, which needs no compiler to install. Calls here may block.

The library finds the caller's ticket as every other program does: in KRB5CCNAME's cache, or by logging in
with KRB5_CLIENT_KTNAME's keytab, and again whenever that ticket runs out.
"""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p

from mohair.model.errors import AuthenticationError, ProtocolError

_LIBRARY = "libgssapi_krb5.dylib" if sys.platform == "darwin" else "libgssapi_krb5.so.2"
_FLAGS = 2 | 8 | 16 | 32  # Mutual proof, sequence, privacy and integrity.
_CONTINUE_NEEDED = 1
_INITIATE = 1
_MAJOR, _MINOR = 1, 2


class _Buffer(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_void_p))


class _Input(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_char_p))


class _GssError(Exception):
    pass


def own_principal() -> str:
    with _explained("Kerberos does not know who you are"):
        credential, name, text = c_void_p(), c_void_p(), _Buffer()
        _call("acquire_cred", None, 0, None, _INITIATE, byref(credential), None, None)
        try:
            _call("inquire_cred", credential, byref(name), None, None, None)
            _call("display_name", name, byref(text), None)
            return _take(text).decode(errors="replace")
        finally:
            _release("release_name", name)
            _release("release_cred", credential)


class GssContext:
    """A `wire.login.SecurityContext`. `service` is a principal, or if `by_host` is `name@host`."""

    def __init__(self, service: str, by_host: bool = False) -> None:
        self.established = False
        self.private = False
        self._service = service
        self._name, self._handle = c_void_p(), c_void_p()
        kind = c_void_p.in_dll(_library(), "GSS_C_NT_HOSTBASED_SERVICE") if by_host else None
        with _explained(f"{service!r} is not a Kerberos name"):
            _call("import_name", _input(service.encode()), kind, byref(self._name))
        weakref.finalize(self, _release, "release_name", self._name).atexit = False
        weakref.finalize(self, _release, "delete_sec_context", self._handle, None).atexit = False

    def step(self, token: bytes) -> bytes:
        out = _Buffer()
        whom = (None, byref(self._handle), self._name, None)
        with _explained(f"cannot get a Kerberos ticket for {self._service}"):
            status = _call("init_sec_context", *whom, _FLAGS, 0, None, _input(token), None, byref(out), None, None)
        self.established = not status & _CONTINUE_NEEDED
        return _take(out)

    def wrap(self, data: bytes) -> bytes:
        out = _Buffer()
        with _explained(f"the Kerberos session with {self._service} has ended"):
            _call("wrap", self._handle, int(self.private), 0, _input(data), None, byref(out))
        return _take(out)

    def unwrap(self, data: bytes) -> bytes:
        out, was_private = _Buffer(), c_int()
        try:
            out_of_order = _call("unwrap", self._handle, _input(data), byref(out), byref(was_private), None)
        except _GssError as error:
            raise ProtocolError(f"a message was changed on its way ({error})") from None
        clear = _take(out)
        if out_of_order or (self.private and not was_private):
            raise ProtocolError("a message came out of order, or without its encryption")
        return clear


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        raise AuthenticationError(
            f"this cluster uses Kerberos, and {_LIBRARY} is not installed; "
            "it comes with the package libgssapi-krb5-2 (Debian, Ubuntu) or krb5-libs (Red Hat)"
        ) from None


def _call(name: str, *arguments: object) -> int:
    minor = c_uint32()
    major: int = getattr(_library(), f"gss_{name}")(byref(minor), *arguments)
    if major >> 16:
        raise _GssError((_status(minor.value, _MINOR) if minor.value else "") or _status(major, _MAJOR))
    return major


def _release(name: str, handle: c_void_p, *more: None) -> None:
    if handle:
        getattr(_library(), f"gss_{name}")(byref(c_uint32()), byref(handle), *more)


def _status(code: int, kind: int) -> str:
    text = _Buffer()
    _library().gss_display_status(byref(c_uint32()), c_uint32(code), kind, None, byref(c_uint32()), byref(text))
    return _take(text).decode(errors="replace").removeprefix("Success")


def _input(data: bytes) -> object:
    return byref(_Input(len(data), data))


def _take(buffer: _Buffer) -> bytes:
    data = ctypes.string_at(buffer.value, buffer.length) if buffer.value else b""
    _library().gss_release_buffer(byref(c_uint32()), byref(buffer))
    return data


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except _GssError as error:
        raise AuthenticationError(f"{what}: {error}; {_advice(str(error).lower())}") from None


def _advice(why: str) -> str:
    if "not found in kerberos database" in why and why.startswith("server"):
        return "check the principal in the cluster's settings, and the realms in krb5.conf"
    if "kdc" in why or "realm" in why:
        return f"check {os.environ.get('KRB5_CONFIG', '/etc/krb5.conf')}, and that its KDC can be reached"
    if "skew" in why:
        return "set this machine's clock"
    if keytab := os.environ.get("KRB5_CLIENT_KTNAME"):
        return f"check the keytab with `klist -k {keytab}`, or run kinit"
    return "run kinit, or set KRB5_CLIENT_KTNAME to a keytab"
