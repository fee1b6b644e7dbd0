"""The server's certificate, signed by an authority whose key is used once and never stored."""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from byzmarina.errors import UserError

LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)
_DNS_NAME = re.compile(r"(?=.{1,253}$)(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)


def create(names: Sequence[str]) -> dict[str, bytes]:
    """The PEM files `tls.key`, `tls.crt` and `ca.crt`, valid for these DNS names and addresses."""
    alternatives = x509.SubjectAlternativeName(dict.fromkeys(map(_general_name, names)))
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    # With a name of its own, another cluster's authority is reported as unknown, not as forged.
    issuer = _subject(f"byzmarina authority {secrets.token_hex(4)}")
    now = datetime.now(UTC)
    common = (
        x509.CertificateBuilder()
        .issuer_name(issuer)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
    )

    def sign(certificate: x509.CertificateBuilder) -> bytes:
        numbered = certificate.serial_number(x509.random_serial_number())
        return numbered.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    return {
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        "tls.crt": sign(
            common.subject_name(_subject("byzmarina server"))
            .public_key(key.public_key())
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(alternatives, critical=False)
        ),
        "ca.crt": sign(
            common.subject_name(issuer)
            .public_key(authority_key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        ),
    }


def problem(pem: bytes, names: Sequence[str]) -> str | None:
    """Why an existing certificate cannot serve these names, if it cannot."""
    try:
        covered = names_in(pem)
    except UserError:
        return "is not a server's certificate"
    if (end := x509.load_pem_x509_certificate(pem).not_valid_after_utc) < datetime.now(UTC):
        return f"expired on {end:%Y-%m-%d}"
    if missing := [name for name in names if str(_general_name(name).value) not in covered]:
        return f"is for {', '.join(covered)}, not {', '.join(missing)}"
    return None


def names_in(pem: bytes) -> list[str]:
    try:
        extensions = x509.load_pem_x509_certificate(pem).extensions
        covered = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except ValueError, x509.ExtensionNotFound:
        raise UserError("tls.crt is not a server's certificate; give --name") from None
    return [str(name.value) for name in covered]


def first(bundle: bytes) -> bytes:
    """The first certificate of several."""
    try:
        return x509.load_pem_x509_certificates(bundle)[0].public_bytes(Encoding.PEM)
    except ValueError:
        raise UserError("ca.crt is not a certificate") from None


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        if _DNS_NAME.fullmatch(name):
            return x509.DNSName(name.lower())
    raise UserError(f"--name takes one ASCII host name or IP address, with no port; got {name!r}")
