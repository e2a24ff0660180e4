"""Words that mark a name or an address, in lower case and without their full stops."""

# ruff: noqa: RUF001

from __future__ import annotations


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# No part of a name or an address, even with a capital letter.
FUNCTION_WORDS = _words("""
    a about after again all also although always am an and another any are as at be because been
    before between both but by can could dear did does during each either every first for from
    had has have hello here hey hi his her how however i if in into is it its just last let many
    me more most my never next no not now of ok okay on once only or other our out over please
    pls regards she should since so some sorry still such sure than thank thanks that the their
    them then there these they this those though through to today tomorrow too unless until up us
    use very was we were what when where whether which while who whose why with within without
    would yes yesterday yet you your he him i'm i'd i'll i've it's im we're we've you're don't
    can't that's
""")
CALENDAR = _words("""
    january february march april may june july august september october november december jan feb
    mar apr jun jul aug sep sept oct nov dec monday tuesday wednesday thursday friday saturday
    sunday
""")

TITLES = _words("""
    mr mrs ms mx dr prof professor sgt capt herr frau mme mlle sra srta dott
""")
# These have other meanings.
MAYBE_TITLES = _words("miss doctor sir dame madam rev fr lt col gen sen hon sr officer nurse")
PARTICLES = _words("""
    al bin bint ibn el d da das de dei del dell della delle dello degli den der des di do dos du
    la las le les los ten ter van von zu y e
""")
FIRMS = _words("""
    inc ltd llc llp plc gmbh corp corporation holdings associates enterprises industries
""")
# Agents read these often, and a model that was trained on news takes them for people.
SOFTWARE = _words("""
    alembic android angular ansible apache argo celery chrome clojure conda copilot cron cypress
    debian deno docker eslint excel fedora figma firefox flask git github gitlab golang gradle
    grafana gunicorn hadoop helm heroku istio java javascript jest jira json jupyter keras kibana
    kotlin kubernetes laravel linux login logout lua maven mongo mypy nginx node numpy okta pandas
    perl postgres prometheus pydantic pytest python pytorch react redis redux rust scala sentry
    slack splunk sqlite terraform tomcat twilio typescript ubuntu uvicorn vercel vim vue webpack
    yaml zapier zendesk
""")
# What is named after someone, as in "Parkinson's disease".
EPONYMOUS = _words("""
    disease syndrome disorder palsy lymphoma sarcoma law theorem algorithm equation equations
    principle effect constant distribution correlation transform criterion paradox prize
""")

# These mean a street wherever a name and a number stand beside them.
STREETS = _words("""
    street st str road rd avenue ave av boulevard blvd bd lane ln crescent cres terrace parkway
    pkwy esplanade mews marg nagar salai
    rue chemin impasse allée quai ruelle faubourg
    calle avenida avda paseo carrera carretera camino calzada pasaje glorieta callejón privada
    carrer passeig avinguda rambla ronda cañada urbanización c/
    rua travessa alameda praça rodovia estrada largo viela ladeira
    viale piazza piazzale corso vicolo strada contrada borgo
    straße strasse gasse platz allee weg straat laan
    ul ulica aleja aleje plac osiedle ulice náměstí nám třída námestie cesta trg ulitsa prospekt
    utca út útja tér körút köz bulevardul calea aleea gata gatan gade vej vei veien väg vägen
    caddesi cad sokak sokağı sok bulvarı mahallesi mah jalan jl jln lorong soi thanon đường
    ул улица проспект пер переулок вул вулиця οδός λεωφόρος
""")
# The same, at the end of a compound word.
STREET_ENDINGS = tuple(
    _words("""
    straße strasse str gasse platz allee weg damm ufer straat laan gracht plein kade dijk singel
    baan hof dreef steeg gatan vägen gränd stigen torget gata gaten veien vegen gade vej vænget
    stræde katu kuja polku intie antie entie braut vegur stræti -ro -gil -daero -dori -chome
    """)
)
# These have other meanings, so they need more evidence.
MAYBE_STREETS = _words("""
    drive dr way court ct place pl square sq close circle cir highway hwy route trail row walk
    parade grove gardens park hill heights green loop alley pass plaza quay wharf ridge view rise
    crossing point via gate ring sector plot block blk path pike turnpike bypass broadway common
    manor meadow meadows valley vale creek lake springs mill station tie
""")
ANY_STREETS = STREETS | MAYBE_STREETS
# Abbreviations that come first, as in "al. Lipowa".
STREET_PREFIXES = _words("al pl os c via r h")
BUILDINGS = _words("house cottage farm lodge tower towers building court mansions apartments")
UNITS = _words("""
    apartment apt apto appt app suite ste flat unit floor fl building bldg room office level house
    studio box no nr piso puerta dpto depto andar sala casa lote piano interno scala étage bât
    wohnung stock kv lok m plot sector block blk tower km appartamento apartamento # д кв дом
""")
# These stand in lower case inside the name of a street or a town.
LINKS = PARTICLES | _words("am an im auf sur sous en upon nad pod u bis tv th sal s/n")

# A full stop after one of these ends no sentence.
ABBREVIATIONS = (TITLES - {"professor"}) | _words("""
    rev fr lt col gen sen hon sr
    jr st str rd ave av avda blvd bd ln cres pkwy hwy ct pl sq cir mt ft apt apto appt ste fl bldg
    no nr dpto depto ul al os nám tř cad sok mah jl jln gg kv lok esq urb pza ctra dra ing vs etc
    ул пр пер вул кв
""")
