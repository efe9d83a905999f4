include { ALIGN; ASSEMBLE; CHECK; INDEX; PLOT; SORT; SORT as SORT_ALL } from './modules'

workflow LAB {
    take:
    reads

    main:
    ALIGN(INDEX(reads))
    PLOT(CHECK(ASSEMBLE(reads)))
}

workflow {
    reads = channel.fromPath(params.reads)
    LAB(reads)
    SORT_ALL(SORT(reads).collect())
}
