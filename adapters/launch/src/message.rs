//! The PMI-1 wire format: lines of `key=value` fields, separated by spaces.

/// The value of the field `key` in `line`.
pub(crate) fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::field;

    #[test]
    fn keys_match_whole_and_values_may_hold_equals_signs() {
        let line = "cmd=put  keylen=3 key=a=b value=\n";
        assert_eq!(field(line, "key"), Some("a=b"));
        assert_eq!(field(line, "value"), Some(""));
        assert_eq!(field(line, "len"), None);
    }
}
