/* A static PIE of two segments, for the least work in execve: code with constants, and zeros. */
ENTRY(_start)

PHDRS {
  text PT_LOAD FILEHDR PHDRS FLAGS(5);
  zeros PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(4);
  stack PT_GNU_STACK FLAGS(6);
}

SECTIONS {
  . = SIZEOF_HEADERS;
  .text : { *(.text .text.*) *(.rodata .rodata.*) } :text
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .gnu.hash : { *(.gnu.hash) }
  .rela.dyn : { *(.rela.*) }
  .dynamic : { *(.dynamic) } :text :dynamic
  .data : { *(.data .data.*) } :text
  . = ALIGN(4096);
  .bss : { *(.bss .bss.*) } :zeros
  /DISCARD/ : { *(.eh_frame .note.* .comment) }
}

ASSERT(SIZEOF(.rela.dyn) == 0, "nothing would apply relocations: avoid tables of pointers")
ASSERT(SIZEOF(.data) == 0, "there is no segment for initialized variables")
