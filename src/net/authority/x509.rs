//! Reads from an authority's certificate what signing in its name needs.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, KeyIdMethod,
};
use yasna::parse_der;
use yasna::tags::TAG_UTCTIME;

use crate::util::der::{self, OCTET_STRING, SEQUENCE, SET, members};

const SUBJECT_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 14];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const EXTENSIONS: u8 = 0xa3;
const PRINTABLE_STRING: u8 = 0x13;
const IA5_STRING: u8 = 0x16;

/// The subject, the key identifier, the end of validity, and whether it is an authority.
pub(super) fn issuer_params(certificate: &[u8]) -> Option<CertificateParams> {
    let fields = members(SEQUENCE, members(SEQUENCE, certificate)?.first()?)?;
    let [
        _version,
        _serial,
        _,
        _issuer,
        validity,
        subject,
        _key,
        ..,
        extensions,
    ] = &*fields
    else {
        return None;
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = name(subject)?;
    let not_after: &[u8] = members(SEQUENCE, validity)?.pop()?;
    // RFC 5280 allows only UTC, and yasna panics on an offset that leaves the year 9999.
    let digits: &[u8] = der::contents(not_after)?.strip_suffix(b"Z")?;
    if !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let not_after = parse_der(not_after, |it| {
        Ok(match it.lookahead_tag()? {
            TAG_UTCTIME => *it.read_utctime()?.datetime(),
            _ => *it.read_generalized_time()?.datetime(),
        })
    });
    params.not_after = not_after.ok()?;
    for extension in members(SEQUENCE, members(EXTENSIONS, extensions)?.first()?)? {
        let [id, .., value] = &*members(SEQUENCE, extension)? else {
            return None;
        };
        let value = der::tagged(OCTET_STRING, value)?;
        match &**parse_der(id, |it| it.read_oid()).ok()?.components() {
            SUBJECT_KEY_IDENTIFIER => {
                let id = der::tagged(OCTET_STRING, value)?.to_vec();
                params.key_identifier_method = KeyIdMethod::PreSpecified(id);
            }
            BASIC_CONSTRAINTS => {
                let first = members(SEQUENCE, value)?
                    .first()
                    .copied()
                    .unwrap_or_default();
                if parse_der(first, |it| it.read_bool()) == Ok(true) {
                    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
                }
            }
            _ => {}
        }
    }
    Some(params)
}

/// A name that rcgen can't write back as it was fails the trial signature that follows.
fn name(encoded: &[u8]) -> Option<DistinguishedName> {
    let mut name = DistinguishedName::new();
    for set in members(SEQUENCE, encoded)? {
        for attribute in members(SET, set)? {
            let [kind, value] = &*members(SEQUENCE, attribute)? else {
                return None;
            };
            let kind = parse_der(kind, |it| it.read_oid()).ok()?;
            let text = str::from_utf8(der::contents(value)?).ok()?;
            let value = match *value.first()? {
                PRINTABLE_STRING => DnValue::PrintableString(text.try_into().ok()?),
                IA5_STRING => DnValue::Ia5String(text.try_into().ok()?),
                _ => text.into(),
            };
            name.push(DnType::from_oid(kind.components()), value);
        }
    }
    Some(name)
}
