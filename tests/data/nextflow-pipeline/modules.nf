process ALIGN {
    input:
    path data

    output:
    path "out"

    script:
    """
    java -Xmx${task.memory.toGiga()}g -jar align.jar $data > out
    """
}

process ASSEMBLE {
    input:
    path data

    output:
    path "out"

    script:
    """
    assemble $data > out
    """
}

process CHECK {
    input:
    path data

    output:
    path "out"

    script:
    """
    check ${task.ext.args} $data > out
    """
}

process INDEX {
    input:
    path data

    output:
    path "out"

    script:
    def gib = task.memory.toGiga()
    def mode = gib >= 30 ? '--full' : '--sparse'
    """
    index $mode $data > out
    """
}

process PLOT {
    label 'optional'

    input:
    path data

    output:
    path "out"

    script:
    """
    plot $data > out
    """
}

process SORT {
    input:
    path data

    output:
    path "out"

    script:
    """
    sort $data > out
    """
}
