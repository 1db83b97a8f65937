//! The PMI-1 wire format: lines of `key=value` fields, separated by spaces.

/// The value of the field `key` in `line`.
pub(crate) fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
}

/// What a message may show of `line`: the fields that never hold stored data, which may be secret.
pub(crate) fn outline(line: &str) -> String {
    let shown =
        ["cmd", "mcmd", "rc", "msg"].map(|key| Some(format!("{key}={}", field(line, key)?)));
    let shown: Vec<_> = shown.into_iter().flatten().collect();
    let hidden = line.split_ascii_whitespace().count() > shown.len();
    shown.into_iter().chain(hidden.then(|| "...".to_owned())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::{field, outline};

    #[test]
    fn an_outline_leaves_out_values_and_stray_text() {
        assert_eq!(outline("cmd=get_result value=2:c0de rc=-1\n"), "cmd=get_result rc=-1 ...");
        assert_eq!(outline("c0de\n"), "...");
        assert_eq!(outline("cmd=dance\n"), "cmd=dance");
    }

    #[test]
    fn keys_match_whole_and_values_may_hold_equals_signs() {
        let line = "cmd=put  keylen=3 key=a=b value=\n";
        assert_eq!(field(line, "key"), Some("a=b"));
        assert_eq!(field(line, "value"), Some(""));
        assert_eq!(field(line, "len"), None);
    }
}
