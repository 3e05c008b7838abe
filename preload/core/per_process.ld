/* Gathers the LB_PER_PROCESS and LB_PER_FILE variables on pages of their own, after all file-backed
 * data. */
SECTIONS {
    .lb_per_process (NOLOAD) : ALIGN(65536) {
        lb_per_process_start = .;
        *(.bss_lb_per_process)
        . = ALIGN(65536);
        lb_per_file_start = .;
        *(.bss_lb_per_file)
        . = ALIGN(65536);
        lb_per_process_end = .;
    }
}
INSERT AFTER .bss;
