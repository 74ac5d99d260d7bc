//! An NSS database that trusts one authority, which is where Chromium and Electron look on Linux.
//!
//! It is an SQLite file of two pages: the schema, and a table with two PKCS #11 objects, in which
//! each attribute is a column. NSS's own `certutil` is seldom installed.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::util::der::{SEQUENCE, members};

/// Its place in the home directory.
pub(super) const PATH: &str = ".pki/nssdb/cert9.db";

/// Large enough that no row needs an overflow page.
const PAGE_BYTES: usize = 32_768;
const FILE_HEADER_BYTES: usize = 100;

const CKO_CERTIFICATE: &[u8] = &[0, 0, 0, 1];
const CKO_NSS_TRUST: &[u8] = &[0xce, 0x53, 0x43, 0x53];
const CKT_NSS_TRUSTED_DELEGATOR: &[u8] = &[0xce, 0x53, 0x43, 0x52];
const CKT_NSS_MUST_VERIFY_TRUST: &[u8] = &[0xce, 0x53, 0x43, 0x53];

#[derive(Clone, Copy)]
enum Field<'a> {
    Null,
    Number(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// None if the certificate is too large, or isn't one.
pub(super) fn database(certificate: &[u8]) -> Option<Vec<u8>> {
    use Field::{Blob, Null, Number, Text};
    let fields = members(SEQUENCE, members(SEQUENCE, certificate)?.first()?)?;
    let [_version, serial, _, issuer, _validity, subject, ..] = &*fields else {
        return None;
    };
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, certificate);
    let (yes, no) = (Blob(&[1]), Blob(&[0]));
    // Each column, with its value for the certificate and for the trust in it.
    let columns = [
        ("id", Number(1), Number(2)),
        ("a0", Blob(CKO_CERTIFICATE), Blob(CKO_NSS_TRUST)), // CKA_CLASS
        ("a1", yes, yes),                                   // CKA_TOKEN
        ("a2", no, no),                                     // CKA_PRIVATE
        ("a3", Blob(b"outgate"), Blob(b"outgate")),         // CKA_LABEL
        ("a11", Blob(certificate), Null),                   // CKA_VALUE
        ("a80", Blob(&[0; 4]), Null),                       // CKA_CERTIFICATE_TYPE
        ("a81", Blob(issuer), Blob(issuer)),                // CKA_ISSUER
        ("a82", Blob(serial), Blob(serial)),                // CKA_SERIAL_NUMBER
        ("a101", Blob(subject), Null),                      // CKA_SUBJECT
        ("a102", Null, Null),                               // CKA_ID
        ("a170", yes, yes),                                 // CKA_MODIFIABLE
        ("ace536358", Null, Blob(CKT_NSS_TRUSTED_DELEGATOR)), // CKA_TRUST_SERVER_AUTH
        ("ace536359", Null, Blob(CKT_NSS_MUST_VERIFY_TRUST)), // CKA_TRUST_CLIENT_AUTH
        ("ace53635a", Null, Blob(CKT_NSS_MUST_VERIFY_TRUST)), // CKA_TRUST_CODE_SIGNING
        ("ace53635b", Null, Blob(CKT_NSS_MUST_VERIFY_TRUST)), // CKA_TRUST_EMAIL_PROTECTION
        ("ace536360", Null, no),                            // CKA_TRUST_STEP_UP_APPROVED
        ("ace5363b4", Null, Blob(hash.as_ref())),           // CKA_CERT_SHA1_HASH
    ];
    let mut names = columns.map(|it| it.0).to_vec();
    names.extend(OTHER_COLUMNS.split(' '));
    let sql = format!("CREATE TABLE nssPublic ({})", names.join(", "));
    let name = Text("nssPublic");
    let schema = record(&[Text("table"), name, name, Number(2), Text(&sql)]);
    let rows = [columns.map(|it| it.1), columns.map(|it| it.2)].map(|it| record(&it));
    let mut file = [page(FILE_HEADER_BYTES, &[schema])?, page(0, &rows)?].concat();
    file[..16].copy_from_slice(b"SQLite format 3\0");
    file[16..18].copy_from_slice(&(PAGE_BYTES as u16).to_be_bytes());
    // The format's versions, no reserved bytes, and three fractions that are fixed.
    file[18..24].copy_from_slice(&[1, 1, 0, 64, 32, 32]);
    // The schema's format, and UTF-8.
    (file[47], file[59]) = (4, 1);
    Some(file)
}

/// What else `certutil -A` sets, so that a command can add certificates of its own: the e-mail
/// address and the MD5 hash. A row that is shorter than the table has nulls there.
const OTHER_COLUMNS: &str = "ace534352 ace5363b5";

/// A leaf page of a table, whose header is at `start`.
fn page(start: usize, rows: &[Vec<u8>]) -> Option<Vec<u8>> {
    const TABLE_LEAF: u8 = 0x0d;
    let (mut page, mut end) = (vec![0; PAGE_BYTES], PAGE_BYTES);
    for (index, row) in rows.iter().enumerate() {
        let cell = [&varint(row.len()), &varint(index + 1), &row[..]].concat();
        end = end.checked_sub(cell.len()).filter(|it| *it > 256)?;
        page[end..][..cell.len()].copy_from_slice(&cell);
        page[start + 8 + 2 * index..][..2].copy_from_slice(&(end as u16).to_be_bytes());
    }
    page[start] = TABLE_LEAF;
    page[start + 3..][..2].copy_from_slice(&(rows.len() as u16).to_be_bytes());
    page[start + 5..][..2].copy_from_slice(&(end as u16).to_be_bytes());
    Some(page)
}

/// A row: each field's type and length, and then the fields.
fn record(fields: &[Field<'_>]) -> Vec<u8> {
    let (mut types, mut body) = (Vec::new(), Vec::<u8>::new());
    for field in fields {
        let (code, bytes) = match field {
            Field::Null => (0, &[][..]),
            Field::Number(number) => (1, std::slice::from_ref(number)),
            Field::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
            Field::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
        };
        types.extend(varint(code));
        body.extend(bytes);
    }
    [varint(1 + types.len()), types, body].concat()
}

fn varint(number: usize) -> Vec<u8> {
    let mut bytes = vec![(number & 0x7f) as u8];
    let mut rest = number >> 7;
    while rest > 0 {
        bytes.insert(0, 0x80 | (rest & 0x7f) as u8);
        rest >>= 7;
    }
    bytes
}
