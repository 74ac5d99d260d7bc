//! Certificates and keys in PEM.

use base64::prelude::{BASE64_STANDARD, Engine};

/// One certificate's block, with its last line break.
pub(crate) fn encode(der: &[u8]) -> String {
    block("CERTIFICATE", der)
}

pub(crate) fn block(label: &str, der: &[u8]) -> String {
    let mut block = format!("-----BEGIN {label}-----\n");
    for line in der.chunks(48) {
        BASE64_STANDARD.encode_string(line, &mut block);
        block.push('\n');
    }
    format!("{block}-----END {label}-----\n")
}

/// The blocks in `text` that hold certificates, as they are written. Keys and comments are left out.
pub(crate) fn certificates(text: &str) -> impl Iterator<Item = String> {
    text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body = rest.split_once("-----END ")?.0;
        // OpenSSL's form with trust settings is what Red Hat's bundles have.
        let is_certificate = matches!(label, "CERTIFICATE" | "TRUSTED CERTIFICATE");
        (is_certificate && body.starts_with(char::is_whitespace) && !body.contains('-'))
            .then(|| format!("-----BEGIN {label}-----{body}-----END {label}-----\n"))
    })
}
