/* A shared library of two segments and no relocations, for the least work in ld.so. Its zeros lie
   in the file, behind the dynamic section, which ld.so before glibc 2.35 must be able to write. */
PHDRS {
  text PT_LOAD FILEHDR PHDRS FLAGS(5);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC FLAGS(6);
  stack PT_GNU_STACK FLAGS(6);
}

VERSION {
  { global: la_version; local: *; };
}

SECTIONS {
  . = SIZEOF_HEADERS;
  .gnu.hash : { *(.gnu.hash) } :text
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .rela.dyn : { *(.rela.*) }
  .text : { *(.text .text.*) }
  .rodata : { *(.rodata .rodata.*) }
  . = ALIGN(4096);
  .dynamic : { *(.dynamic) } :data :dynamic
  .data : { *(.data .data.* .bss .bss.*) } :data
  /DISCARD/ : { *(.eh_frame .note.* .comment) }
}

ASSERT(SIZEOF(.rela.dyn) == 0, "relocations would cost every program time")
