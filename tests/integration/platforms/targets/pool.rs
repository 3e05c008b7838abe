// Leaks 5,000 bytes in each of 300 requests.
use std::ffi::c_void;

extern "C" {
    fn dlsym(handle: *const c_void, name: *const u8) -> *const c_void;
}

mod serving {
    pub struct Pool<T>(pub T);

    impl<T> Pool<T> {
        pub fn take(&self) {
            std::mem::forget(Box::new([1u8; 5000]));
        }
    }
}

fn main() {
    let begin: extern "C" fn(*const u8, *const u8) =
        unsafe { std::mem::transmute(dlsym(std::ptr::null(), b"leakblame_request_begin\0".as_ptr())) };
    for number in 0..300u32 {
        begin(std::ptr::null(), b"serve\0".as_ptr());
        serving::Pool(number).take();
    }
}
