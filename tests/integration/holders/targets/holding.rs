//! Each step leaves 50 kB in a static map.
use std::collections::HashMap;
use std::sync::Mutex;

static SESSIONS: Mutex<Option<HashMap<u32, Vec<u8>>>> = Mutex::new(None);

fn main() {
    for number in 0..1000 {
        let mut sessions = SESSIONS.lock().unwrap();
        sessions.get_or_insert_with(HashMap::new).insert(number, vec![1; 50_000]);
        std::thread::sleep(std::time::Duration::from_millis(3));
    }
}
