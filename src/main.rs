use std::process::ExitCode;

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY_MS;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // With the default delay of a second, memory that has been freed adds a tenth to the peak of a long list.
    mimalloc::option_set(PURGE_DELAY_MS, 50);
    let status = scrape::main();
    // The allocator would return its memory piece by piece at the exit, which the system does faster all at once.
    mimalloc::option_set(PURGE_DELAY_MS, -1);
    status
}
