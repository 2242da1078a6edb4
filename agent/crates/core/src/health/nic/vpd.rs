//! Parses a PCI card's vital product data: a list of resources, each a tag and a 16-bit length.

/// Set in the tag of every resource but the one that ends the list.
const LARGE_RESOURCE: u8 = 0x80;
/// This resource is a list of fields, each a two-letter keyword and an 8-bit length.
const READ_ONLY_FIELDS: u8 = 0x90;

pub fn serial_number(data: &[u8]) -> Option<String> {
    let mut fields = read_only_fields(data)?;
    loop {
        let (&[first, second, length], rest) = fields.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(length.into())?;
        if [first, second] == *b"SN" {
            let serial = str::from_utf8(value).ok()?.trim_matches([' ', '\0']);
            return (!serial.is_empty()).then(|| serial.to_owned());
        }
        fields = rest;
    }
}

fn read_only_fields(mut data: &[u8]) -> Option<&[u8]> {
    loop {
        let (&[tag @ LARGE_RESOURCE..=u8::MAX, low, high], rest) = data.split_first_chunk()? else {
            return None;
        };
        let (contents, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        if tag == READ_ONLY_FIELDS {
            return Some(contents);
        }
        data = rest;
    }
}

#[test]
fn the_serial_number_is_found_by_structure_and_never_in_data_that_is_cut_short() {
    let data = b"\x82\x05\x00SN\x02no\x90\x13\x00PN\x05SN\x02noSN\x08MT2243  \x78";
    assert_eq!(serial_number(data).as_deref(), Some("MT2243"));
    for length in 0..data.len() - 1 {
        assert_eq!(serial_number(data.split_at(length).0), None, "{length}");
    }
    assert_eq!(serial_number(&[0xff; 64]), None);
}
