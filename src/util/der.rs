//! Splits DER into its elements. yasna reads the values, but its `read_der` overflows on a huge length.

pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const SEQUENCE: u8 = 0x30;
pub(crate) const SET: u8 = 0x31;

/// The encoded members of an element that has this tag.
pub(crate) fn members(tag: u8, element: &[u8]) -> Option<Vec<&[u8]>> {
    let mut rest = tagged(tag, element)?;
    let mut members = Vec::new();
    while !rest.is_empty() {
        let (_, after) = split(rest)?;
        members.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Some(members)
}

/// The contents of an element that has this tag.
pub(crate) fn tagged(tag: u8, element: &[u8]) -> Option<&[u8]> {
    contents(element).filter(|_| element.starts_with(&[tag]))
}

/// An element without its tag and length.
pub(crate) fn contents(element: &[u8]) -> Option<&[u8]> {
    let (contents, after) = split(element)?;
    after.is_empty().then_some(contents)
}

/// The first element's contents, and what follows it.
fn split(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest): (usize, &[u8]) = match *der {
        [_, length @ ..=0x7f, ref rest @ ..] => (length.into(), rest),
        [_, count @ 0x81..=0x84, ref rest @ ..] => {
            let (digits, rest) = rest.split_at_checked((count & 0x7f).into())?;
            let digits = digits.iter().copied().map(usize::from);
            (digits.fold(0, |length, digit| length << 8 | digit), rest)
        }
        _ => return None,
    };
    rest.split_at_checked(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_of_every_length_are_found_and_a_cut_one_is_not() {
        let values = [0, 127, 128, 256, 70_000].map(|length| vec![7; length]);
        let encoded = yasna::construct_der(|it| {
            it.write_sequence_of(|list| values.iter().for_each(|it| list.next().write_bytes(it)));
        });
        let found = members(SEQUENCE, &encoded).unwrap();
        assert_eq!(
            Vec::from_iter(found.into_iter().filter_map(contents)),
            values
        );
        assert_eq!(members(SET, &encoded), None);
        assert_eq!(members(SEQUENCE, &encoded[..encoded.len() - 1]), None);
    }
}
